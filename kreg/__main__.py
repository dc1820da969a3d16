from kreg.cli import main

main()

"""Things kept on disk: binaries, packs, trials and winners."""

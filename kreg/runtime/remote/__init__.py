"""Devices on other machines, reached through ssh or adb and run by the C agent in ../c/agent."""

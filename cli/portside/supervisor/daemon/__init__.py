"""The supervisor process: its loop, the runners that keep agent and proxy alive, the watchdog and alerts."""

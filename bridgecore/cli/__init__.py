"""The command line. A command imports its work only when it runs, so `--help` is instant."""

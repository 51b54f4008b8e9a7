"""`python -m batonpipe`."""

from .command import main

if __name__ == "__main__":
    main(prog_name="batonpipe")

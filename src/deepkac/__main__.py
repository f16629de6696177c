"""`python -m deepkac`: the command line, once installed."""

from deepkac.pipeline.cli import main

if __name__ == "__main__":
    main()

"""`python -m src.train`: the command line, from a checkout."""

from deepkac.pipeline.cli import main

if __name__ == "__main__":
    main()

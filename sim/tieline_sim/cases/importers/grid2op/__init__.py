"""The files of a Grid2Op environment directory. Each setting that changes an episode is applied or refused."""

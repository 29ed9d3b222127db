"""The crystal graph network: its graphs, layers and files, and running it."""

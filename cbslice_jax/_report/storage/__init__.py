"""The output folder, and the migrations from its earlier formats."""

"""The findings, their wording, the pages, and how they are stored."""

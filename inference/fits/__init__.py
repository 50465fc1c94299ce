"""From a table to an answer: fitting, prediction and saving."""

"""Files that hold many samples each: WebDataset's tar archives, and TFRecords."""

"""What operators take and return: samples and batches, their memory, and their random numbers."""

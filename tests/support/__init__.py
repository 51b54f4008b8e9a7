"""What the tests share: pipelines over given arrays, generated pictures, and a simulated GPU."""

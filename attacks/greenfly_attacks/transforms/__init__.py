"""What lies between the returned file and the model: the resize, a JPEG save and defences."""

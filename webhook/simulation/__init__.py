"""`gpugate simulate`: traces of pods, and their replay through admission and release."""

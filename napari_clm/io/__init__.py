"""Read and write images, landmarks, schemes and models. Only this layer knows file formats."""

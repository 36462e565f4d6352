"""Collections of 3D shapes, as they are downloaded, to stores of views and voxels."""

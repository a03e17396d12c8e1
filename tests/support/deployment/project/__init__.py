"""A small project that the deployment tests run under real servers and workers."""

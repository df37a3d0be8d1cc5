"""The parts of NodeResourceTopologyMatch."""

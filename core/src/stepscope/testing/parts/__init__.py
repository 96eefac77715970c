"""The parts of the contract. Each is a class of tests on one subject."""

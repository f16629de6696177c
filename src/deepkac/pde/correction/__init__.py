"""A value with an interval that covers sampling, linearisation and time step, without any reference."""

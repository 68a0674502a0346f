"""Generated tensor programs and torch's operator samples, compiled and compared with plain Python."""

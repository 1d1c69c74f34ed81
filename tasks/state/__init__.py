"""What is kept between nights, in the state folder. It holds summaries and verdicts, never rows."""

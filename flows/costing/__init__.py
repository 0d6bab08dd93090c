"""What a run will cost, before it starts: its steps, their time, disk and memory, and what `hours` allow."""

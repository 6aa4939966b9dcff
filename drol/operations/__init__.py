"""What the commands do with a workspace. They ask `drol.project` for every decision."""

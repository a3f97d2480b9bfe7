"""Where a round looks for pods: in lines, among the running, and by selector."""

"""Opens, resumes, grows, stops and finishes a run, and starts servers. It imports no pytest."""

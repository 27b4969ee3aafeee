"""The sample workspace, its scripted model and helpdesk, and the guided tour."""

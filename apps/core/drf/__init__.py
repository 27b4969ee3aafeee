"""Extensions to Django REST framework."""

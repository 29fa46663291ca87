"""A recorder for CrewAI.

with dsm.crewai.Listener():
    crew.kickoff()
"""

from ._listener import Listener

__all__ = ["Listener"]

from apps.agents.definitions import AGENTS

publish = AGENTS.publish
roll_back = AGENTS.roll_back
follow_pins = AGENTS.follow_pins

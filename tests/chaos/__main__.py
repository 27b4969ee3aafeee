import argparse
import json
import shutil
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from tests.chaos.fleet import Fleet
from tests.chaos.storm import storm
from tests.support.network import confine_to_loopback

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description="Exits 1 if any promise was broken.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=1000, help="Children and retries come on top.")
parser.add_argument("--lease", type=int, default=5, help="In seconds.")
parser.add_argument("--calm", type=float, default=3, help="The mean seconds between faults.")
parser.add_argument("--embedded", action="store_true", help="One process on SQLite.")
options = parser.parse_args()

confine_to_loopback()
folder, began = Path(tempfile.mkdtemp(prefix="soit-chaos-")), time.monotonic()
print(f"The processes' log is {folder / 'log'}. It is kept if anything goes wrong.", file=sys.stderr)
with Fleet(
    folder, options.lease, **({} if options.embedded else {"webs": 2, "workers": 3, "clocks": 2})
) as fleet:
    reckoning, deeds = storm(fleet, options.seed, options.jobs, options.calm * (4 if options.embedded else 1))
report = {
    **vars(options),
    "seconds": round(time.monotonic() - began),
    "faults": dict(sorted(fleet.faults.items())),
    "fault_count": fleet.faults.total(),
    "people": dict(sorted(deeds.items())),
    **asdict(reckoning),
}
print(json.dumps(report, indent=2))
if reckoning.problems:
    sys.exit(f"Broken: {', '.join(reckoning.problems)}")
shutil.rmtree(folder)

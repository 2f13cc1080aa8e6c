"""Run all benchmarks, or those named, each in a separate process. Some need a display."""

import subprocess
import sys

BENCHMARK_NAMES = (
    "accuracy",
    "robustness",
    "review_reasons",
    "selection",
    "speed",
    "cohort",
    "scaling",
    "responsiveness",
    "workbench",
    "files",
    "published_speed",
    "papers",
    "annotator",
    "checking",
    "measurements",
    "patch_sizes",
    "masks",
    "volumes",
)


def main() -> int:
    failed_names = []
    for name in sys.argv[1:] or BENCHMARK_NAMES:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed_names.append(name)
    if failed_names:
        print(f"Failed: {', '.join(failed_names)}", file=sys.stderr)
    return len(failed_names)


if __name__ == "__main__":
    sys.exit(main())

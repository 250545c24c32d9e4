#!/usr/bin/env bash
#SBATCH --cpus-per-task=4 --mem=2G --time=0:30:00
# One array task for each line of a list of slides. All tasks may share one output directory, if its
# file system supports locks. An interrupted task resumes when it is resubmitted.
# Usage: sbatch --array=1-$(wc -l < slides.txt) slurm.sh slides.txt results
set -euo pipefail

lamella analyze --out "$2" --threads "$SLURM_CPUS_PER_TASK" -- "$(sed -n "${SLURM_ARRAY_TASK_ID}p" "$1")"

"""Runs Temporal's development server and `lamella worker` on loopback."""

import contextlib
import json
import shutil
import subprocess

from .program import REPOSITORY_ROOT, Daemon, reserve_port, wait_until


def find_temporal():
    return shutil.which("temporal") or shutil.which(REPOSITORY_ROOT / ".venv/temporal/bin/temporal")


class Temporal(contextlib.AbstractContextManager):
    def __init__(self):
        with reserve_port() as port:
            self.address = f"127.0.0.1:{port}"
        flags = ["--headless", "--ip", "127.0.0.1", "--port", str(port)]
        # Priorities apply only within a partition, and a worker polls one of four at random.
        for operation in ("Read", "Write"):
            flags += ["--dynamic-config-value", f"matching.numTaskqueue{operation}Partitions=1"]
        self.process = subprocess.Popen(
            [find_temporal(), "server", "start-dev", *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: self.run_command("operator", "namespace", "describe", "-n", "default"))

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get_flags(self, task_queue):
        return "--temporal", self.address, "--task-queue", task_queue

    def run_command(self, *arguments):
        """Returns the parsed output of Temporal's CLI, or False if the command fails."""
        command = [find_temporal(), *arguments, "--address", self.address, "--output", "json"]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode == 0 and json.loads(result.stdout)

    def find_workflow(self, job):
        query = f"WorkflowId STARTS_WITH '{job['id']}'"
        return wait_until(lambda: self.run_command("workflow", "list", "--query", query))[0]

    def get_status(self, job):
        return self.find_workflow(job)["status"]

    def get_history(self, job):
        """Returns the workflow's event history as text, with decoded payloads."""
        workflow_id = self.find_workflow(job)["execution"]["workflowId"]
        flags = ["-w", workflow_id, "--address", self.address, "--detailed"]
        history = subprocess.check_output([find_temporal(), "workflow", "show", *flags], text=True)
        assert "ActivityTaskScheduled" in history
        return history


class Worker(Daemon):
    def __init__(self, server, *arguments):
        flags = ["--data", server.data_directory, "--threads", 1, *server.arguments, *arguments]
        super().__init__(["worker", *flags], {**server.env, "LAMELLA_LOG": "lamella=debug"})

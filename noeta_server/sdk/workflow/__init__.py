"""Workflows: Python functions that are replayed against their log."""

from noeta_server.sdk.workflow.context import WorkflowContext
from noeta_server.sdk.workflow.definition import Workflow, workflow
from noeta_server.sdk.workflow.results import (
    Approval,
    NeedsHuman,
    StepFailed,
    TaskFailed,
    TaskResult,
    WaveFailed,
    WaveResults,
)

__all__ = [
    "Approval",
    "NeedsHuman",
    "StepFailed",
    "TaskFailed",
    "TaskResult",
    "WaveFailed",
    "WaveResults",
    "Workflow",
    "WorkflowContext",
    "workflow",
]

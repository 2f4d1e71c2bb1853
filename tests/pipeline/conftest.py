import pytest


@pytest.fixture
def no_report(monkeypatch):
    """Results are written without their figures and page, which take longer than a small analysis."""
    monkeypatch.setattr("pilot_dask.report.page.write_report", lambda results, folder: None)
    monkeypatch.setattr("pilot_dask.pipeline.workspace.start_painter", lambda threads: None)
    monkeypatch.setattr("pilot_dask.pipeline.amend.start_painter", lambda threads: None)

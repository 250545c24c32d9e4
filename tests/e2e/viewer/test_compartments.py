"""Analysing with a compartment model."""

import numpy as np
from playwright.sync_api import expect

from tests.e2e.models.onnx_graphs import SIDE, draft_card, write_constant_model
from tests.e2e.support.server import Server
from tests.e2e.viewer.viewer_page import ViewerPage


def test_compartments_have_a_field_a_layer_and_counts(page, viewer_server, tmp_path):
    labels = np.tile(np.repeat([1, 2], SIDE // 2), (SIDE, 1))
    logits = 5 * np.eye(3)[labels].transpose(2, 0, 1) - 2
    metadata = {"names": ["background", "tumour", "stroma"]}
    draft_card(write_constant_model(tmp_path / "zones.onnx", {"o": logits}, metadata))
    with Server(viewer_server.slide_root, tmp_path / "data", "--models", tmp_path) as server:
        viewer = ViewerPage(page, server)
        viewer.open("field.tif")
        page.get_by_text("Analysis options").click()
        page.get_by_role("combobox", name="Compartments").select_option("zones")
        expect(page.get_by_label("Artefact model")).not_to_contain_text("zones")
        viewer.analyse_button.click()
        compartments = server.run_job("field.tif", compartments="zones")["summary"]["compartments"]
        expect(page.locator("#compartment-list .card")).to_contain_text(
            [f"{item['name']}Cells{item['cells']['count']}Tissue" for item in compartments]
        )
        viewer.open_tab("Layers")
        with_tumour = viewer.capture()
        viewer.get_checkbox("tumour").uncheck()
        assert (with_tumour != viewer.capture()).any()
        page.goto("about:blank")

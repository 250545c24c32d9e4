"""A page object for the viewer. Positions are in slide pixels."""

import base64
import io
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.e2e.support.program import wait_until

IMPORT_VIEWPORT = (
    "const { viewer, getView } = await import(`${origin}/static/js/viewport/viewport.js`);"
)

# Returns null until every visible image has loaded and has been drawn.
CAPTURE_SCRIPT = f"""async () => {{
    {IMPORT_VIEWPORT}
    await new Promise((resolve) => setTimeout(() => requestAnimationFrame(resolve), 150));
    for (let index = 0; index < viewer.world.getItemCount(); index++) {{
        const image = viewer.world.getItemAt(index);
        if (image.getOpacity() > 0 && !image.getFullyLoaded()) return null;
    }}
    const {{ x: width, y: height }} = viewer.viewport.getContainerSize();
    const output = Object.assign(document.createElement("canvas"), {{ width, height }});
    for (const canvas of document.querySelectorAll("#viewport canvas")) {{
        output.getContext("2d").drawImage(canvas, 0, 0, width, height);
    }}
    return output.toDataURL();
}}"""


def parse_integers(text):
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]*", text)]


def decode_data_url(url):
    png = base64.b64decode(url.split(",")[1])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


class ViewerPage:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.headline = page.locator("#headline")
        self.alert = page.locator("#alert")
        self.regions = page.locator("#region-list > li")
        self.analyse_button = page.locator("#analyse")

    def get_url(self, slide, job=None, view=None):
        parameters = {"slide": slide, "job": job and job["id"], "view": view}
        fragment = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self.server.url}/#{fragment}"

    def open(self, slide, job=None, view=None):
        self.page.goto(self.get_url(slide, job, view))
        expect(self.page.locator("#slide-name")).to_have_text(slide.split("/")[-1])

    def get_url_parameter(self, name):
        fragment = urlsplit(self.page.evaluate("location.href")).fragment
        return dict(parse_qsl(fragment)).get(name)

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def get_checkbox(self, name):
        return self.page.get_by_role("checkbox", name=name, exact=True)

    def read_cell_count(self):
        return parse_integers(self.headline.locator("strong").first.inner_text())[0]

    def read_region_count(self, index=0):
        element = self.regions.nth(index).locator(".region-count")
        return wait_until(lambda: parse_integers(element.inner_text()))[0]

    def download(self, file_name):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name=file_name, exact=True).click()
        return download.value

    def get_view(self):
        return self.page.evaluate(f"async () => {{ {IMPORT_VIEWPORT} return getView(); }}")

    def to_screen(self, points):
        view, box = self.get_view(), self.page.locator("#viewport").bounding_box()
        offsets = (np.array(points, float) - view["bounds"][:2]) * view["zoom"]
        return np.add(offsets, [box["x"], box["y"]]).tolist()

    def click(self, *points):
        for position in self.to_screen(points):
            self.page.mouse.click(*position)

    def drag(self, *points):
        start, *waypoints = self.to_screen(points)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for position in waypoints:
            self.page.mouse.move(*position, steps=2)
        self.page.mouse.up()

    def draw_rectangle(self, x0, y0, x1, y1):
        region_count = self.regions.count()
        self.click_button("Rectangle")
        self.drag((x0, y0), (x1, y1))
        expect(self.regions).to_have_count(region_count + 1)

    def capture(self):
        """Returns the slide and its overlays as RGB, once two consecutive frames are equal."""
        frames = [None]

        def is_stable():
            frames.append(self.page.evaluate(CAPTURE_SCRIPT))
            return frames[-1] and frames[-1] == frames[-2]

        wait_until(is_stable)
        return decode_data_url(frames[-1])

"""Drives the dashboard in Chromium through Selenium."""

import shutil

from harness import wait_until
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By


class Page:
    def __init__(self):
        options = webdriver.ChromeOptions()
        # Chromium has no sandbox as root, and it opens only this program's page here.
        for flag in ("headless=new", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
            options.add_argument(f"--{flag}")
        options.add_argument("--no-proxy-server")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = webdriver.ChromeService(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(options, service)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        """Returns the text of each visible element that matches `selector`."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((each) => each.checkVisibility()).map((each) => each.textContent)",
            selector,
        )

    def wait_for_text(self, selector, substring):
        wait_until(lambda: any(substring in text for text in self.get_texts(selector)))

    def wait_for_frame(self, number):
        wait_until(lambda: self.get_texts("#frame") == [f"Frame {number}"])

    def get_canvas(self, tile):
        return self.driver.find_elements(By.CSS_SELECTOR, "#tiles canvas")[tile]

    def get_pixel(self, tile, size, x, y):
        """Returns the RGB that a tile displays at (x, y) of a camera image of `size`."""
        return self.driver.execute_script(
            "const [canvas, x, y] = arguments;"
            "return [...canvas.getContext('2d')"
            ".getImageData(x * canvas.width, y * canvas.height, 1, 1).data].slice(0, 3)",
            self.get_canvas(tile),
            x / size[0],
            y / size[1],
        )

    def _move_pointer(self, tile, size, x, y):
        bounds = self.driver.execute_script(
            "return arguments[0].getBoundingClientRect()", self.get_canvas(tile)
        )
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(
            round(bounds["x"] + x / size[0] * bounds["width"]),
            round(bounds["y"] + y / size[1] * bounds["height"]),
        )
        return actions

    def press(self, tile, size, box):
        actions = self._move_pointer(tile, size, box[0], box[1])
        actions.pointer_action.pointer_down()
        actions.perform()

    def release(self, tile, size, box):
        actions = self._move_pointer(tile, size, box[0] + box[2], box[1] + box[3])
        actions.pointer_action.pointer_up()
        actions.perform()

    def drag(self, tile, size, box):
        self.press(tile, size, box)
        self.release(tile, size, box)

    def get_console_errors(self):
        """Returns the script and content-policy errors logged since the last call."""
        expected = "Failed to load resource", "Failed to fetch"
        lines = [entry["message"] for entry in self.driver.get_log("browser")]
        relevant = [line for line in lines if "willReadFrequently" not in line]  # See get_pixel.
        return [line for line in relevant if not any(text in line for text in expected)]

"""Opens pictures of plans in Chromium, and points at them, as a user would."""

import shutil
import subprocess
import sys
import unittest

from programs import TestInFolder
from skipping import skip, skip_unless_imported

with skip_unless_imported():
    from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
if CHROMIUM is None:
    skip("Chromium")


class Pictures(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        subprocess.run([sys.argv[1], self.folder], check=True)
        playwright = sync_playwright().start()
        self.addCleanup(playwright.stop)
        self.page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        self.problems: list[object] = []
        self.page.on("pageerror", lambda error: self.problems.append(error))
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.requests: list[str] = []
        self.page.on("request", lambda request: self.requests.append(request.url))

    def tearDown(self) -> None:
        self.assertEqual(self.problems, [])
        self.assertEqual(self.requests, [self.page.url])

    def show(self, name: str) -> None:
        self.page.goto((self.folder / name).as_uri())

    def place_of(self, prefix: str) -> tuple[float, float]:
        """Where the middle of the buffer whose name starts so is drawn."""
        x, y = self.page.evaluate(
            """(prefix) => {
              const box = boxes.find((box) => box.buffer.name.startsWith(prefix));
              const { left, top } = canvas.getBoundingClientRect();
              const time = (starts[box.first] + starts[box.end]) / 2;
              return [left + toX(time), top + toY(box.low + box.buffer.bytes / 2)];
            }""",
            prefix,
        )
        return x, y

    def point_at(self, prefix: str) -> str:
        self.page.mouse.move(*self.place_of(prefix))
        return str(self.page.inner_text("#tip"))

    def test_a_buffer_has_its_name_shape_line_and_time_and_names_stay_text(self) -> None:
        self.show("profiled.html")
        self.assertRegex(self.page.inner_text("h1"), r"^Peak .* KiB, within the budget of 256 KiB$")
        self.assertRegex(
            self.point_at("hidden"), r"(?s)f32 \(256, 64\), 64 KiB.*write_pictures.cpp:\d+.*s +\S+ GB/s"
        )
        self.assertIn("</script><img src=x onerror=", self.point_at("</script>"))
        self.assertEqual((self.page.title(), self.page.locator("img").count()), ("snug memory plan", 0))
        self.assertRegex(
            self.page.inner_text("#details"),
            r"(?s)The slowest kernels.*cuBLASLt.*The slowest scopes.*<img src=y>",
        )

    def test_one_of_20000_buffers_is_found_by_zooming(self) -> None:
        self.show("large.html")
        for _ in range(3):
            x, y = self.place_of("value 12345")
            self.page.mouse.move(x - 60, y - 20)
            self.page.mouse.down()
            self.page.mouse.move(x + 60, y + 20)
            self.page.mouse.up()
        self.assertTrue(self.point_at("value 12345").startswith("value 12345\n"))
        self.page.dblclick("#map")
        self.assertEqual(self.page.evaluate("view.to"), 40_000)

    def test_an_empty_plan(self) -> None:
        self.show("empty.html")
        self.page.hover("#map")
        self.assertEqual(self.page.inner_text("h1"), "Peak 0 B")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])

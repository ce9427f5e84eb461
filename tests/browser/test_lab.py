import re

from browser.cells import BLOCKED, MATMUL
from playwright.sync_api import expect


def pixels(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def test_a_line_is_followed_to_its_ptx(lab):
    inspector = lab.run(MATMUL).locator(".tk-inspector")
    inspector.locator(".tk-row", has_text="tl.dot").locator(".tk-number").click()
    inspector.get_by_role("tab", name="Code").click()
    expect(inspector.locator(".tk-listing .tk-picked", has_text="wgmma.mma_async").first).to_be_attached()
    inspector.locator(".tk-listing div div", has_text="bulk_group").last.click()
    expect(inspector.locator(".tk-row.tk-picked")).to_contain_text("tl.store")
    inspector.locator(".tk-source").press("ArrowUp")
    expect(inspector.locator(".tk-row.tk-picked")).not_to_contain_text("tl.store")
    inspector.get_by_role("tab", name="Passes").click()
    expect(inspector.locator(".tk-passes")).to_contain_text("accelerate-matmul")
    inspector.get_by_role("tab", name="Resources").click()
    expect(inspector.locator(".tk-gauges")).to_contain_text(re.compile(r"Registers\d+"))
    expect(inspector.locator(".tk-buffer").first).to_contain_text("KiB")


def test_the_explorer_answers_a_hover_a_slider_and_a_typo(lab):
    explorer = lab.run(f"%tilelayout 16x32 {BLOCKED}").locator(".tk-explorer")
    canvas = explorer.locator("canvas").first
    expect(canvas).to_be_visible()
    expect(canvas).to_have_attribute("style", re.compile("width"))  # until it is drawn, it has a default size
    cell = canvas.bounding_box()["width"] / 32
    canvas.hover(position={"x": 6.5 * cell, "y": 5.5 * cell})
    expect(explorer).to_contain_text(re.compile(r"5, 6.*warp 1.*lane 9.*register 2"))
    before = pixels(canvas)
    explorer.get_by_role("slider", name="warpsPerCTA[0]").press("ArrowLeft")
    expect(explorer.get_by_label("Layout", exact=True)).to_have_value(re.compile(r"warpsPerCTA = \[2, 1\]"))
    lab.page.mouse.move(0, 0)
    assert pixels(canvas) != before
    explorer.get_by_label("Shape").clear()
    explorer.get_by_label("Shape").press_sequentially("48xN")
    explorer.get_by_label("Shape").press("Enter")
    expect(explorer.get_by_role("alert")).to_contain_text("48xN")
    expect(canvas).to_be_visible()


def test_pingpong_has_a_timeline(lab):
    cell = MATMUL.replace("sm_90", "gfx942 --view resources").replace("matmul[2, 2]", "matmul.compile")
    inspector = lab.run(cell.replace("B=64", "B=256, num_warps=8")).locator(".tk-inspector")
    expect(inspector.locator(".tk-timeline")).to_have_text([re.compile("0–3read"), re.compile("4–7MFMA")])


def test_markup_in_the_source_stays_text(lab):
    output = lab.run('%%tilekernel\n@triton.jit\ndef f(x: "*fp32"):\n    tl.store(x, 1)  # <img src=x id=planted>')
    expect(output.locator(".tk-source")).to_contain_text("<img src=x id=planted>")
    assert lab.page.locator("#planted").count() == 0

from playwright.sync_api import expect

ROOTS = """%%tilekernel --device cpu
@triton.jit
def roots(x, out, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    total = tl.zeros((B,), tl.float32)
    for row in range(3):
        tile = tl.load(x + row * 8 + i)
        total += tl.sqrt(20 - tile)
    tl.store(out + i, total)

tk.trace(roots[(2,)], np.arange(24, dtype="f4").reshape(3, 8), np.zeros(8, "f4"), B=4)
"""


def test_the_values_view_is_driven_from_the_keyboard(lab):
    view = lab.run(ROOTS).locator(".tk-values")
    expect(view.locator(".tk-found")).to_contain_text("line 8: sqrt(-1) gives NaN")
    expect(view.locator(".tk-keys")).to_contain_text("3 NaN")
    view.locator(".tk-source").press("ArrowUp")
    expect(view).to_contain_text("x[2, 4:8]")
    view.get_by_role("spinbutton", name="Iteration").press("ArrowDown")
    expect(view).to_contain_text("x[1, 4:8]")
    view.locator("canvas").first.press("ArrowRight")
    expect(view.get_by_role("tooltip").first).to_have_text("[1] = 13")
    view.get_by_role("tab", name="Values").press("ArrowRight")
    expect(view).to_contain_text("Click an element")
    view.locator("canvas").press("Enter")
    expect(view.locator(".tk-story")).to_contain_text("written on line 9 of program (0,)")
    expect(view.locator(".tk-row.tk-picked")).to_contain_text("tl.store")


def test_breakpoint_opens_the_debugger_in_the_cell(lab):
    kernel = "@triton.jit\ndef f(x):\n    tile = tl.load(x + tl.arange(0, 4))\n    breakpoint()\n    print(tile)\n"
    output = lab.run(f"%%tilekernel --device cpu --quiet\n{kernel}f[(1,)](np.arange(4))", wait=False)
    for command, answer in (("p tile * 3", "array([0, 3, 6, 9])"), ("c", "[0 1 2 3]")):
        # The previous prompt, with its command, may linger after its answer has come.
        expect(output.locator(".jp-Stdin-input").last).to_have_value("")
        expect(prompt := output.locator(".jp-Stdin-input")).to_have_count(1)
        prompt.fill(command)
        prompt.press("Enter")
        expect(output).to_contain_text(answer)

"""A page as HTML. It takes its text colour and background from the notebook, and so suits light and dark themes."""

from html import escape

from pyiceberg_planutil.scan.explaining.findings import Finding
from pyiceberg_planutil.scan.explaining.page import Bar, Chart, Page

# Styles are inline, because notebooks and their viewers drop style sheets or share them between cells.
_PAGE = "max-width:50em;font:14px/1.5 system-ui,sans-serif;font-variant-numeric:tabular-nums;overflow-wrap:anywhere"
_FAINT = "opacity:.72"
_COLOURS = {"main": "#2f8fdd", "muted": "#8b949e99", "warning": "#d9920a"}


def html(page: Page) -> str:
    heading = _div(_text(page.title, "font-size:1.2em;font-weight:600") + _text(page.summary), "margin-bottom:.5em")
    details = "".join(_pair(name, text, "6em") for name, text in page.details.items())
    charts = "".join(map(_chart, page.charts))
    findings = "".join(map(_finding, page.findings)) or _text(page.verdict, "margin-top:1em")
    return _div(heading + details + charts + findings, _PAGE)


def _chart(chart: Chart) -> str:
    heading = _text(chart.title, "font-weight:600") + _text(chart.note, _FAINT)
    bars = "".join(_bar(bar, chart.share(bar)) for bar in chart.bars)
    return _div(heading, "display:flex;flex-wrap:wrap;column-gap:.8em;margin:1em 0 .2em") + bars


def _bar(bar: Bar, share: float) -> str:
    length = f"width:max({share * 55:.1f}%,2px);margin-right:.6em" if share else "width:0"
    block = _div("", f"flex:none;height:.9em;border-radius:2px;background:{_COLOURS[bar.tone]};{length}")
    track = _div(block + _text(bar.figure), "flex:1;display:flex;align-items:center")
    return _div(_text(bar.label, "flex:0 0 min(13em,38%)") + track, "display:flex")


def _finding(finding: Finding) -> str:
    body = _pair("Why", finding.evidence, "3.2em") + _pair("Fix", finding.remedy, "3.2em")
    warning = _COLOURS["warning"]
    box = f"margin-top:1em;padding:.5em .9em;border-left:3px solid {warning};background:{warning}1a"
    return _div(_text(finding.title, "font-weight:600") + body, box)


def _pair(name: str, text: str, width: str) -> str:
    return _div(_text(name, f"flex:0 0 {width};{_FAINT}") + _text(text), "display:flex")


def _text(text: str, style: str = "") -> str:
    """The one way in for text. The classes keep MathJax from taking dollar signs for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</div>'


def _div(inner_html: str, style: str) -> str:
    return f'<div style="{style}">{inner_html}</div>'

import gzip

import pytest

from penjing.core.folder import PACKAGE, read_jsonl
from penjing.io.web import main_text

PROSE = [row["text"] for row in read_jsonl(PACKAGE / "samples" / "reference.jsonl") if row["language"] == "zh"]
FOOTER = "欢迎关注本站公众号，每天为您推送最新最全的精彩内容。"


def page(*paragraphs, extra="", charset="utf-8"):
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    head = f'<meta charset="{charset}"><style>p{{color:red}}</style><script>{"var x=1;" * 5000}</script>'
    return (
        f"<html><head>{head}</head><body><nav><a href='/'>首页</a></nav><article>{body}{extra}</article></body></html>"
    )


def test_the_article_is_kept_with_its_script_exponents_and_code(write, curate):
    code = "def f(x):\n    return x &lt; 3"
    html = page(
        PROSE[0], "白細胞為10<sup>9</sup>/L，屬於正常範圍😀。", PROSE[1], extra=f"<pre><code>{code}</code></pre>"
    )
    (kept,) = curate(write(html, "a.html"), "web").trained
    assert (
        kept["text"] == f"{PROSE[0]}\n白細胞為10⁹/L，屬於正常範圍。\n{PROSE[1]}\n```\ndef f(x):\n    return x < 3\n```"
    )


@pytest.mark.parametrize(("declared", "real"), [("gb2312", "utf-8"), ("utf-8", "gb18030")])
def test_a_page_that_declares_the_wrong_encoding_is_intact(write, curate, declared, real):
    (kept,) = curate(write(page(*PROSE[:2], charset=declared).encode(real), "a.html"), "web").trained
    assert kept["text"] == "\n".join(PROSE[:2])


def test_link_lists_tables_of_codes_and_stubs_are_rejected(write, curate):
    links = "".join(f"<li><a href='/{n}'>{text[:24]}</a></li>" for n, text in enumerate(PROSE))
    codes = "".join(f"<tr><td>AB{n}X</td><td>{n * 7919}</td><td>0x{n * 31:x}</td></tr>" for n in range(1, 90))
    pages = [page(extra=f"<ul>{links}</ul>"), page(extra=f"<table>{codes}</table>"), page(PROSE[0][:40])]
    files = [write(html, f"{number}.html") for number, html in enumerate(pages)]
    assert curate(files, "web")["reason"] == ["low_density", "low_density", "too_short"]


def test_a_repost_goes_but_a_changed_fact_stays(curate):
    article = "{}\n" + "\n".join(PROSE[:4]) + "\n成年人每天的食盐摄入量不应超过{}克。"
    texts = [("2024-03-01 阅读 120 来源：晨报", 5), ("2025年6月9日 阅读 98765 来源：晚间新闻网", 5), ("2024-03-01", 50)]
    assert curate([article.format(*each) for each in texts], "web")["reason"] == [None, "near_duplicate", None]


def test_phrases_that_recur_on_one_site_are_removed_there_only(curate):
    rows = [
        {"url": f"https://www.a.example/{n}", "text": f"{text}{PROSE[n + 8]}\n{FOOTER}"}
        for n, text in enumerate(PROSE[:4])
    ]
    rows.append({"url": "https://b.example/1", "text": f"{PROSE[5]}\n{FOOTER}"})
    rows.append({"url": "http://a.example/stub", "text": f"{PROSE[6][:90]}。\n{FOOTER}"})
    curated = curate(rows, "web")
    assert curated["reason"] == [None] * 5 + ["low_information"]
    assert [FOOTER in row["text"] for row in curated.trained].count(True) == 1


def test_warc(write, curate):
    def entry(kind, content_type, body):
        http = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n{body}".encode()
        head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: https://a.example/\r\n"
        head += f"Content-Type: application/http; msgtype={kind}\r\nContent-Length: {len(http)}\r\n\r\n"
        return gzip.compress(head.encode() + http + b"\r\n\r\n")

    archive = entry("response", "image/png", "x") + entry("response", "text/html", page(*PROSE[:2]))
    curated = curate(write(archive, "crawl.warc.gz"), "web")
    assert (curated["line"], curated.trained[0]["text"]) == ([2], "\n".join(PROSE[:2]))


def test_subscripts_and_formulae_are_kept():
    formulae = "<math><mfrac><mi>w</mi><msup><mi>h</mi><mn>2</mn></msup></mfrac></math>, CO<sub>2</sub>"
    prose = "This note was written for students, who are meeting the subject for the first time. " * 5
    assert "$\\frac{w}{h^{2}}$, CO₂ and" in main_text(f"<article><p>{prose}{formulae} and more.</p></article>")[0]


def test_a_page_in_another_script_is_rejected_for_its_language(curate):
    assert curate(["อาสาสมัครเดินเยี่ยมบ้านทุกสัปดาห์และจดบันทึกความดันโลหิต" * 8], "web")["reason"] == ["other_language"]

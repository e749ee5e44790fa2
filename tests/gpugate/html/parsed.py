"""A written page as a browser would take it apart."""

from collections import Counter, defaultdict
from html.parser import HTMLParser


class Page(HTMLParser):
    """`tags` counts the elements, `texts` has their text by tag, and `links` what they refer to."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links, self._open = Counter(), defaultdict(list), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.links += [value for key, value in attrs if key.endswith(("href", "src"))]
        if tag != "meta":
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if data.strip():
            self.texts[self._open[-1]].append(data)

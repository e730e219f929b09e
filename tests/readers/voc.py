from tests.datasets import write_text


def write_voc(path, *objects):
    """Each object is a box x1, y1, x2, y2 and a dict of further tags. The image is 64 x 48."""
    body = ""
    for (x1, y1, x2, y2), tags in objects:
        box = f"<bndbox><xmax>{x2}</xmax><xmin>{x1}</xmin><ymax>{y2}</ymax><ymin>{y1}</ymin></bndbox>"
        body += f"<object>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in tags.items())}{box}</object>"
    return write_text(path, f"<annotation><size><width>64</width><height>48</height></size>{body}</annotation>")

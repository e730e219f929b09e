"""The parts of a CVAT export, as text."""

import zipfile

from tests.datasets import write_text

PEOPLE = "<owner><username>jdoe</username><email>jdoe@example.org</email></owner>"


def element(tag, *children, **values):
    pairs = "".join(f' {key}="{value}"' for key, value in values.items())
    return f"<{tag}{pairs}>{''.join(children)}</{tag}>\n"


def block(tag="task", count=6, *, id=1, start=0, step=1, size=(80, 48), source="", subset="default", types=None):
    """A task or a job. One without a `size` was made from images."""
    fields = {"id": id, "size": count, "mode": "interpolation" if size else "annotation", "subset": subset}
    fields |= {"start_frame": start, "stop_frame": start + (count - 1) * step, "source": source}
    fields["frame_filter"] = f"step={step}" if step > 1 else ""
    if size:
        fields["original_size"] = f"<width>{size[0]}</width><height>{size[1]}</height>"
    specs = (f"<attribute><name>{n}</name><input_type>{t}</input_type></attribute>" for n, t in (types or {}).items())
    fields["labels"] = f"<label><name>car</name><attributes>{''.join(specs)}</attributes></label>"
    return element(tag, PEOPLE, *(f"<{key}>{value}</{key}>" for key, value in fields.items()))


def project(*tasks):
    return element("project", element("tasks", *tasks), PEOPLE)


def box(*attributes, corners=(10, 10, 30, 20), **values):
    return element("box", *attributes, **dict(zip(("xtl", "ytl", "xbr", "ybr"), corners, strict=True)), **values)


def track(*shapes, id=0, label="car", **values):
    return element("track", *shapes, id=id, label=label, **values)


def moving(frames, **values):
    """A track as CVAT writes it, whose x1 is the frame's number."""
    shapes = (box(frame=n, corners=(n, 10, n + 20, 30), keyframe=int(n == frames[0])) for n in frames)
    return track(*shapes, **values)


def image(name, *shapes, id=0, size=(64, 48), **values):
    return element("image", *shapes, id=id, name=name, width=size[0], height=size[1], **values)


def document(meta, *children):
    root = element("annotations", "<version>1.1</version>", element("meta", meta), *children)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{root}'


def write_export(path, meta, *children):
    if path.suffix != ".zip":
        return write_text(path, document(meta, *children))
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("annotations.xml", document(meta, *children))
    return path

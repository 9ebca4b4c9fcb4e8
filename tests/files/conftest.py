import pytest


@pytest.fixture
def put(tmp_path):
    """Writes a file under a name and returns its path."""

    def put(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture(scope="session")
def listed():
    """A table's boxes as plain rows: image, class, score, coordinates."""

    def listed(table, digits=6):
        columns = table.image_numbers, table.class_numbers, table.scores, table.boxes
        return [
            (
                table.images[image].id_or_name,
                table.classes[kind].name_or_id,
                round(float(score), digits),
                *box.round(digits).tolist(),
            )
            for image, kind, score, box in zip(*columns, strict=True)
        ]

    return listed

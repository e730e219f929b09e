BOX = ("x1", "y1", "x2", "y2")


def rows(table, *columns):
    return table.select(columns).collect().rows()


def column(table, name):
    return table.collect()[name].to_list()


def faults(index, kind, *columns):
    return rows(index.problems.filter(kind=kind), *columns)

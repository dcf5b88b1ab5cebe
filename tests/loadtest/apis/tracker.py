"""An API with slugs, UUIDs, three levels, unique fields and actions that work once."""

import itertools
from datetime import date
from typing import Annotated, Literal
from uuid import UUID, uuid4

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field

app = FastAPI()
numbers = itertools.count(5000)
users = {900: {"id": 900, "email": "first@example.com"}}
projects = {"old one": {"slug": "old one", "code": "OLD-0001"}}
issues = {("old one", (first := uuid4())): {"issue_id": first}}
comments = {}


class User(BaseModel):
    email: str = Field(pattern=r"^\S+@\S+$", examples=["ann@example.com"])


class Project(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{5}-\d{4}$")
    owner_id: int
    budget: float = Field(gt=100, le=200.5, multiple_of=7)


class Issue(BaseModel):
    title: str = Field(min_length=20)
    kind: Literal["bug", "idea"]
    due: date
    parent: "Issue | None" = None


class Change(BaseModel):
    title: str | None = None


def found(table, key):
    if key not in table:
        raise HTTPException(404)
    return table[key]


def add(table, key, row, unique=None):
    if unique and any(other[unique] == row[unique] for other in list(table.values())):
        raise HTTPException(409)
    table[key] = row
    return row


@app.post("/users", status_code=201)
async def add_user(user: User):
    return add(users, number := next(numbers), {"id": number, "email": user.email}, "email")


@app.get("/projects")
async def list_projects(size: Annotated[int, Query(ge=5)], archived: bool):
    return {"links": ["next"], "page": {"results": list(projects.values())[:size]}}


@app.post("/projects")
async def add_project(project: Project):
    owner, slug = found(users, project.owner_id), f"p {next(numbers)}"
    return {"owner": owner, "data": add(projects, slug, {"slug": slug, **dict(project)}, "code")}


@app.get("/projects/{slug}")
async def read_project(slug: str):
    return found(projects, slug)


@app.delete("/projects/{slug}", status_code=204)
async def delete_project(slug: str):
    found(projects, slug)
    del projects[slug]


@app.get("/projects/{slug}/issues")
async def list_issues(slug: str):
    return [issue for (project, _), issue in issues.items() if project == slug][:20]


@app.post("/projects/{slug}/issues")
async def add_issue(slug: str, issue: Issue):
    found(projects, slug)
    return add(issues, (slug, key := uuid4()), {"issue_id": key})


@app.get("/projects/{slug}/issues/{issue_id}")
async def read_issue(slug: str, issue_id: UUID):
    return found(issues, (slug, issue_id))


@app.patch("/projects/{slug}/issues/{issue_id}")
async def change_issue(slug: str, issue_id: UUID, change: Change):
    return found(issues, (slug, issue_id))


@app.post("/projects/{slug}/issues/{issue_id}/close")
async def close_issue(slug: str, issue_id: UUID):
    if "closed" in (issue := found(issues, (slug, issue_id))):
        raise HTTPException(409)
    issue["closed"] = True


@app.post("/projects/{slug}/issues/{issue_id}/comments")
async def add_comment(slug: str, issue_id: UUID):
    found(issues, (slug, issue_id))
    return {"code": 0, "data": add(comments, number := next(numbers), {"id": number})}


@app.delete("/comments/{comment_id}")
async def delete_comment(comment_id: int):
    found(comments, comment_id)
    del comments[comment_id]

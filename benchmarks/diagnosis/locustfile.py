"""One request in four goes to the path in FAULT. The rest go to innocent routes."""

import os
import random

from locust import FastHttpUser, task


class Visitor(FastHttpUser):
    @task(400)
    def home(self) -> None:
        self.client.get("/")

    @task(200)
    def book(self) -> None:
        self.client.get(f"/books/{random.randint(2, 999)}", name="/books/{id}")

    @task
    def rare(self) -> None:
        """An overload may refuse all its few requests, which must not look like the cause."""
        self.client.get("/examples/wait?ms=1", name="/examples/wait")

    @task(200)
    def fault(self) -> None:
        self.client.get(os.environ["FAULT"].format(id=random.randint(2, 999)), name="the fault")

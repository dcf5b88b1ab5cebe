"""What to send. Match the weights to your real traffic; capacity.toml sets the rate."""

from locust import FastHttpUser, task


class Visitor(FastHttpUser):
    @task(6)
    def home(self) -> None:
        self.client.get("/")

    @task(3)
    def greet(self) -> None:
        self.client.post("/examples/greetings", json={"name": "Ada"})

    @task(1)
    def wait(self) -> None:
        self.client.get("/examples/wait?ms=20", name="/examples/wait")

import asyncio
import json
import sys
import threading

import lark_oapi as lark
import loopback  # noqa: F401
from lark_oapi.api.im import v1 as im
from lark_oapi.channel.bot_identity import fetch_bot_identity
from lark_oapi.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse

url, app_id, app_secret = sys.argv[1:]
client = lark.Client.builder().app_id(app_id).app_secret(app_secret).domain(url).build()
messages = client.im.v1.message
bot = asyncio.new_event_loop().run_until_complete(fetch_bot_identity(client.config))


def card(text, *controls):
    elements = [{"tag": "div", "text": {"tag": "plain_text", "content": text}}, *controls]
    header = {"title": {"tag": "plain_text", "content": "Approval"}}
    return json.dumps(
        {"schema": "2.0", "config": {"update_multi": True}, "header": header, "body": {"elements": elements}}
    )


def post(chat, text):
    body = im.CreateMessageRequestBody.builder().receive_id(chat).msg_type("interactive").content(card(text)).build()
    return messages.create(im.CreateMessageRequest.builder().receive_id_type("chat_id").request_body(body).build())


def clicked(data):
    event = data.event
    body = im.PatchMessageRequestBody.builder().content(
        card(f"{event.action.value['data']} by {event.operator.open_id}")
    )
    patch = (
        im.PatchMessageRequest.builder().message_id(event.context.open_message_id).request_body(body.build()).build()
    )
    threading.Thread(target=messages.patch, args=[patch]).start()
    return P2CardActionTriggerResponse({"toast": {"type": "success", "content": "stored"}})


def written(data):
    assert data.event.message.parent_id == posted.data.message_id
    text = json.loads(data.event.message.content)["text"]
    (mention,) = data.event.message.mentions
    assert text.startswith(mention.key) and mention.id.open_id == bot.open_id
    print(f"{data.event.sender.sender_id.open_id} replied to the card: {text}")


label = {"tag": "plain_text", "content": "Allow once"}
button = {"tag": "button", "text": label, "behaviors": [{"type": "callback", "value": {"data": "once:r1"}}]}
reply = im.ReplyMessageRequestBody.builder().msg_type("interactive").content(card("rm -r build", button))
reply = reply.reply_in_thread(True).uuid("u1").build()
posted = messages.reply(im.ReplyMessageRequest.builder().message_id("om_7").request_body(reply).build())
assert posted.success()
assert messages.get(im.GetMessageRequest.builder().message_id("om_7").build()).data.items[0].chat_id == "oc_100"
assert post("oc_404", "filler").code == 230002
assert post("oc_100", "x" * 30_000).code == 230025
assert any(post("oc_2", "filler").code == 99991400 for _ in range(1000))
print("errors are as documented")

handler = (
    lark.EventDispatcherHandler.builder("", "")
    .register_p2_card_action_trigger(clicked)
    .register_p2_im_message_receive_v1(written)
    .register_p2_application_bot_menu_v6(lambda data: print(data.event.operator.operator_id.open_id, "opened the menu"))
    .build()
)
lark.ws.Client(app_id, app_secret, event_handler=handler, domain=url).start()
